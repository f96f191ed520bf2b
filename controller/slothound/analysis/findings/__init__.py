"""What a run's summary has to tell, in order of weight."""
