"""What the commands do: lab, reset, doctor, present, export, bench and hub."""
