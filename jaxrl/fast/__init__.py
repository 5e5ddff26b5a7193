"""Forms of plain operations that take few launches, or suit a CPU."""
