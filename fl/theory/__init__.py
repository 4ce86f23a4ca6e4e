"""What theory predicts, to lay over what is measured. Nothing here knows of models."""
