weir_module(wfq SOURCES wfq.cc)
