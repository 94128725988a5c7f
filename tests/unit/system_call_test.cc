#include "guest/arch/system_call.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/descriptor.hpp"

namespace weir {
namespace {

// Tests are not optimized, and that is when a register is most easily overwritten.
TEST(SystemCall, PassesAllSixArguments) {
  const long page = ::getpagesize();
  const Descriptor file{::memfd_create("pages", MFD_CLOEXEC)};
  ASSERT_EQ(::pwrite(file.get(), "x", 1, page), 1);
  const long address = system_call(SYS_mmap, nullptr, page, PROT_READ, MAP_SHARED, file.get(), page);
  ASSERT_GT(address, 0);
  EXPECT_EQ(*reinterpret_cast<const char*>(address), 'x');
  EXPECT_EQ(system_call(SYS_munmap, address, page), 0);
}

}  // namespace
}  // namespace weir
