"""The paper's questions: what calibration and the prompt do."""
