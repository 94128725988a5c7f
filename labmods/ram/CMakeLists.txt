weir_module(ram SOURCES ram.cc)
