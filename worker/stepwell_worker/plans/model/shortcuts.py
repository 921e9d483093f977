def apply(model, is_chat):
    pass
