library_sources += files('formats.c', 'numbers.c', 'product.c', 'quantize.c', 'reference.c', 'scales.c')
