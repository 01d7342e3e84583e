"""Three physics engines behind one seam."""
