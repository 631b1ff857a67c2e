"""`bnf train image`: clean views, damaged examples, the stages of training, and calibration."""
