"""Hold each way of ours to the plain way of using a device, on the device itself."""
