"""AP by class and slice, and mining yield."""
