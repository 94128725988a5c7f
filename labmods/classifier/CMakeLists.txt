weir_module(classifier INLINE classifier.cc glob.cc SOURCES configure.cc match.cc)
