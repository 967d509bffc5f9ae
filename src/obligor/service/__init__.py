"""An HTTP service that scores cases with a saved model."""
