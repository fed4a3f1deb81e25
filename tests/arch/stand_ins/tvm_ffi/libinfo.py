def load_lib_module(*_, **__):
    pass
