"""On accelerators: whole studies in one program, whose lanes never leave the device."""
