"""How the first weights and their rates depend on the model's size: `model.parametrization`."""
