"""`cxr-triage trainer`."""

from cxr_cli.run import run_until, stop_on_signal
from cxr_cli.site import ConfigFile, open_site
from cxr_node.faults import Unavailable


def trainer(config: ConfigFile = None) -> None:
    """Run only the training and validation jobs that the admin UI asks for."""
    stop, (settings, store) = stop_on_signal(), open_site(config)
    from cxr_worker.jobs.supervisor import Supervisor
    from cxr_worker.monitoring.health import Role, beating
    from cxr_worker.versions import retraining

    def check() -> None:
        if not retraining.can_train():
            raise Unavailable(retraining.HOW_TO_INSTALL)

    supervisor = Supervisor(settings, store)
    with beating(store, Role.TRAINER, check), supervisor.loop:
        run_until(stop)
    supervisor.interrupt()
