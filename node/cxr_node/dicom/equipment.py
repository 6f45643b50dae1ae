"""How the product names itself in its results, and so knows them when they come back."""

PRODUCT = "cxr-triage"
MODEL_NAME = "cxr-triage node"
# UUID-derived (PS3.5 B.2), so it needs no registered root.
IMPLEMENTATION_CLASS_UID = "2.25.61297598999533867142150343455629343335"
IMPLEMENTATION_VERSION_NAME = "CXR_TRIAGE"
