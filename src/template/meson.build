library_sources += files('engine.c', 'expression.c', 'operators.c', 'parameters.c', 'render.c', 'source.c', 'values.c')
