def open_model(source): raise NotImplementedError
