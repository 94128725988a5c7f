weir_module(priority SOURCES priority.cc)
