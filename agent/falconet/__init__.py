"""Edge inference agent: cameras in, pinned accelerators, results out over MQTT."""
