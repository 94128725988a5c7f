#include "base/directory.hpp"

#include <sys/stat.h>

#include "tests/unit/support.hpp"

namespace weir::test {
namespace {

namespace fs = std::filesystem;

class RuntimeDirectory : public testing::Test {
 protected:
  void TearDown() override { ::unsetenv("WEIR_DIR"); }
  TemporaryDirectory temporary;
};

TEST_F(RuntimeDirectory, IsMadeReachableWhateverTheUmask) {
  const fs::path named = temporary.path() / "a/b";
  ::setenv("WEIR_DIR", (named / "").c_str(), 1);
  const mode_t before = ::umask(077);
  const auto made = make_runtime_directory();
  ::umask(before);
  EXPECT_EQ(must(made), named);
  EXPECT_EQ(must(find_runtime_directory()), named);
  EXPECT_EQ(fs::status(named).permissions(), fs::perms{0755});
  EXPECT_EQ(fs::status(named.parent_path()).permissions(), fs::perms{0755});
}

TEST_F(RuntimeDirectory, KeepsTheModeThatItsOwnerGaveIt) {
  ::setenv("WEIR_DIR", temporary.path().c_str(), 1);
  EXPECT_EQ(fs::status(must(make_runtime_directory())).permissions(), fs::perms{0700});
}

TEST_F(RuntimeDirectory, HasOneHolderAtATimeWhoLeavesNothing) {
  {
    const DirectoryLock lock = must(DirectoryLock::take(temporary.path()));
    EXPECT_THAT(error_of(DirectoryLock::take(temporary.path())), HasSubstr("already runs"));
  }
  EXPECT_TRUE(fs::is_empty(temporary.path()));
  EXPECT_TRUE(DirectoryLock::take(temporary.path()));
}

}  // namespace
}  // namespace weir::test
