"""The DICOM side of the node: settings, store, images in, results out."""
