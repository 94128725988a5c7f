// The tables of modules that were built with an earlier or a later kit.
#include "runtime/plan/library.hpp"

#include <cstring>
#include <weir/unmatched.hpp>

#include "tests/unit/support.hpp"

namespace weir::test {
namespace {

/// sizeof(ModuleType) in the first release.
constexpr uint32_t released_size = 112;

template <class State, Role its_role = Role::classifies>
struct Sorter {
  static constexpr auto name = "sorter";
  static constexpr auto takes = Kind::any;
  static constexpr auto role = its_role;
  using Shared = State;
  static Verdict submit(Request& /*request*/, Context& /*context*/) { return forward(); }
};

using SameSize = std::array<std::byte, sizeof(UnmatchedCallers)>;

/// Reads the module's table as if it had `size` bytes, and other data of the library came after them.
template <class Module>
Result<ModuleType> read_with_size(uint32_t size) {
  std::array<ModuleType, 2> memory{detail::type_of<Module>()};
  memory[0].size = size;
  std::memset(reinterpret_cast<char*>(memory.data()) + size, 1, sizeof memory - size);
  return read_module_type(memory.data());
}

TEST(ModuleTable, OfTheReleasedSizeIsAcceptedAndWhatItLacksIsZero) {
  const ModuleType type = must(read_with_size<Sorter<uint64_t>>(released_size));
  EXPECT_STREQ(type.hooks.name, "sorter");
  EXPECT_EQ(type.configure, detail::type_of<Sorter<uint64_t>>().configure);
  EXPECT_FALSE(type.reports_unmatched);
}

TEST(ModuleTable, IsLargerThanTheReleasedDaemonAccepts) { EXPECT_GT(sizeof(ModuleType), released_size); }

TEST(ModuleTable, ThatIsTooShortOrTooLargeIsRefused) {
  EXPECT_THAT(error_of(read_with_size<Sorter<uint64_t>>(released_size - 8)), HasSubstr("shorter than"));
  EXPECT_THAT(error_of(read_with_size<Sorter<uint64_t>>(sizeof(ModuleType) + 8)), HasSubstr("newer module kit"));
}

TEST(ModuleTable, AClassifierReportsUnmatchedCallersOnlyIfItDeclaresThem) {
  EXPECT_TRUE(must(read_with_size<Sorter<UnmatchedCallers>>(sizeof(ModuleType))).reports_unmatched);
  EXPECT_FALSE(must(read_with_size<Sorter<SameSize>>(sizeof(ModuleType))).reports_unmatched);
}

TEST(ModuleTable, AReleasedClassifierStillReportsUnmatchedCallers) {
  EXPECT_TRUE(must(read_with_size<Sorter<UnmatchedCallers>>(released_size)).reports_unmatched);
  EXPECT_FALSE(must(read_with_size<Sorter<SameSize, Role::limits>>(released_size)).reports_unmatched);
}

}  // namespace
}  // namespace weir::test
