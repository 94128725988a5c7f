// What the table of open files notes of a descriptor that stands for a store's file.
#pragma once

#include <bit>
#include <cstdint>

namespace weir::intercept::store {

struct Token {
  enum class Kind : uint64_t {
    unknown,
    /// The kernel's descriptor of a file that is in no store.
    foreign,
    /// The descriptor that placeholders are duplicates of.
    prototype,
    /// The kernel's descriptor of a store's file, through FUSE.
    kernel,
    /// A placeholder whose file the store keeps track of. `number` is the handle.
    handle,
    /// A placeholder whose file this process keeps track of. `number` is its place in own_files.hpp.
    own,
  };

  Token() = default;
  explicit Token(Kind its_kind, uint64_t its_store = 0, uint64_t its_number = 0)
      : kind{its_kind}, store{its_store}, number{its_number} {}

  static Token from(uint64_t bits) { return std::bit_cast<Token>(bits); }
  [[nodiscard]] uint64_t bits() const { return std::bit_cast<uint64_t>(*this); }
  [[nodiscard]] bool is_placeholder() const { return kind >= Kind::handle; }
  [[nodiscard]] bool is_same_file(Token other) const {
    return kind == other.kind && store == other.store && number == other.number;
  }

  Kind kind : 3 = Kind::unknown;
  uint64_t is_readable : 1 = 0;
  /// No other process has it, so it can become the kernel's without its position being split.
  uint64_t is_private : 1 = 0;
  uint64_t has_duplicates : 1 = 0;
  uint64_t store : 10 = 0;
  uint64_t number : 48 = 0;
};

}  // namespace weir::intercept::store
