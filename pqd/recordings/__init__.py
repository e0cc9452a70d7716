"""From a recorded voltage to a table of events. Nothing here imports TensorFlow."""
