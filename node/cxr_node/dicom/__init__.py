"""Reading and encoding DICOM objects, apart from their pixels."""
