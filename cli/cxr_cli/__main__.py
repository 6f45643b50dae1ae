from cxr_cli.main import main

main()
