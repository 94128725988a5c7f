weir_module(fault SOURCES fault.cc)
