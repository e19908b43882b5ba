"""From a headset's raw logs to fixations. Directions have x to the right, y up and z forward, as in Unity."""
