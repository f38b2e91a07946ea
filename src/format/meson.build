library_sources += files('numbers.c', 'product.c', 'quantize.c', 'reference.c', 'scales.c')
