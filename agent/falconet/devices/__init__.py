"""Finding the devices, and keeping the list true."""
