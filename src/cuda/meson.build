library_sources += files('device.c', 'driver.c')
