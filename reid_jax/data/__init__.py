"""From datasets and users' files to batches on the device."""
