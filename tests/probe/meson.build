executable('devices', 'devices.c', dependencies: support_dep)
