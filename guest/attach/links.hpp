// WEIR_RUNTIMES: the runtimes that govern a process, outermost first.
//
//   v=1,dir=/run/weir,owner=0,socket=NAME,token=TEXT,run=ID,path=/data,except=/data/tmp:v=1,dir=…:
//
// Each link carries its own version and ends in a colon, so two values join by concatenation.
// Other bytes than letters, digits and `/._-+@` are written %XX, so the value never needs quoting.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <weir/units.hpp>

namespace weir::guest {

inline constexpr const char* runtimes_variable = "WEIR_RUNTIMES";
inline constexpr std::string_view link_version = "1";
/// In a link that `weir env` has made.
inline constexpr std::string_view environment_mark = ",env=1";
inline constexpr size_t max_links = 16;
inline constexpr size_t max_links_text = 32768;
/// For paths, excepted paths and exempt programs, of all links together.
inline constexpr size_t max_link_items = 512;

/// How programs are reached: the values of `--intercept`.
enum class Interception : uint8_t { unstated, automatic, preload, seccomp };

constexpr Interception interception_named(std::string_view name) {
  if (name == "preload") return Interception::preload;
  if (name == "seccomp") return Interception::seccomp;
  return name == "auto" ? Interception::automatic : Interception::unstated;
}

inline constexpr Duration probe_linger = 3s;

struct Link {
  /// A `bound_stack` that means every stack of the runtime.
  static constexpr uint64_t all_stacks = UINT64_MAX;

  bool is_understood;
  bool is_private;
  bool is_strict;
  bool writes_back;
  bool drops_cache;
  bool charges_deletes;
  bool refuses_unseen_rings;
  /// `weir run` stays, and measures what moves through mapped files.
  bool is_watched;
  /// `weir run` keeps a file open on each file system in use, until `probe_linger` after the last use.
  bool is_probed;
  Interception interception;
  uint32_t owner;
  /// What `weir run` has found for guest::safe_calls; 0 if it is not known.
  uint32_t safe_calls;
  /// If not 0, the only stack that applies, and it governs `paths` rather than its own mount point.
  uint64_t bound_stack;
  std::string_view directory;
  std::string_view socket;  ///< An abstract name, which outlives the directory and needs no rights to it.
  std::string_view token;
  std::string_view run;
  std::span<const std::string_view> paths;
  std::span<const std::string_view> excepted;
  std::span<const std::string_view> exempt;

  [[nodiscard]] bool exempts(std::string_view program) const;
};

/// Keeps a copy of the text: the program may overwrite its environment.
class Links {
 public:
  /// False if it is over a limit; those that fit are kept.
  bool parse(std::string_view text);

  [[nodiscard]] std::span<const Link> all() const { return {links_.data(), count_}; }
  [[nodiscard]] std::string_view text() const { return text_; }

 private:
  bool parse_link(std::string_view fields);
  std::string_view keep(std::string_view text, bool decodes);

  size_t count_ = 0;
  size_t item_count_ = 0;
  size_t letter_count_ = 0;
  std::string_view text_;
  std::array<Link, max_links> links_{};
  std::array<std::string_view, max_link_items> items_{};
  std::array<char, max_links_text * 2> letters_{};
};

}  // namespace weir::guest
