weir_module(classifier INLINE classifier.cc SOURCES configure.cc)
