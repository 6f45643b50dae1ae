"""The networks, with their preprocessing, training and validation. Knows arrays, not DICOM."""
