"""The steps that join the DICOM node to the models, and the ways of running them."""
