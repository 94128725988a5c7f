// The variables that keep a new program governed, whatever its parent has done to the environment.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "guest/attach/labels.hpp"

namespace weir::guest {

inline constexpr const char* preload_variable = "LD_PRELOAD";
inline constexpr const char* audit_variable = "LD_AUDIT";
/// It lies beside the interposer.
inline constexpr std::string_view auditor_name = "libweir_audit.so";
inline constexpr const char* sanitizer_variable = "ASAN_OPTIONS";
inline constexpr const char* context_variable = "WEIR_CONTEXT";
/// Set once a process has said that a runtime is lost, so that its descendants do not repeat it.
inline constexpr const char* warned_variable = "WEIR_WARNED";
/// Set beneath a process that has installed a seccomp filter.
inline constexpr const char* confined_variable = "WEIR_CONFINED";

/// The value of `name`, or null.
const char* find_variable(char* const* environment, std::string_view name);

/// The settings that a process passes to the programs it starts. An empty one leaves its variable as it is.
struct Inheritance {
  std::string_view interposer{};
  std::string_view runtimes{};
  Label job{};
  std::string_view context{};
  bool has_warned = false;
  bool is_confined = false;
  Label account{};
  /// Why the supervisor has just failed to install its filter, so that it is not asked again.
  std::string_view obstacle_to_filter{};
  /// The value for `directory_variable`. It replaces the environment's, even if it is empty, only once this process has
  /// changed directory.
  std::string_view directory{};
  bool has_changed_directory = false;
  /// Some module redirects, so the loader must ask where libraries are.
  bool wants_auditor = false;
};

/// The changes that an environment needs. It allocates nothing, since it runs in vfork children.
class EnvironmentEdits {
 public:
  /// A variable's new value, in pieces.
  struct Edit {
    std::string_view name;
    std::array<std::string_view, 4> value;
  };

  EnvironmentEdits(char* const* environment, const Inheritance& inheritance, bool wants_interposer);

  void add(std::string_view name, std::array<std::string_view, 4> value) { edits_[count_++] = {name, value}; }

  [[nodiscard]] std::span<const Edit> all() const { return {edits_.data(), count_}; }
  /// The room that `apply` needs.
  [[nodiscard]] size_t size() const;
  /// Builds the new environment in `room`, which is aligned for pointers.
  char** apply(void* room) const;

 private:
  void edit_preload(std::string_view interposer, bool is_wanted);
  void edit_audit(const Inheritance& inheritance, bool is_possible);
  void edit_runtimes(std::string_view inherited);
  void hand_down(const LabelVariables& variables, Label label);
  [[nodiscard]] std::string_view value_of(std::string_view name) const;

  char* const* environment_;
  size_t entry_count_ = 0;
  size_t count_ = 0;
  std::array<Edit, 14> edits_{};
};

/// Whether this C library has the tunable that the auditor needs.
bool can_have_auditor();

/// The loader splits LD_PRELOAD at spaces and colons, and expands what follows a dollar sign.
constexpr bool suits_ld_preload(std::string_view path) { return path.find_first_of(" :$") == std::string_view::npos; }

}  // namespace weir::guest
