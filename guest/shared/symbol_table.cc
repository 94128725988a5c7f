#include "guest/shared/symbol_table.hpp"

#include <array>
#include <atomic>

#include "guest/shared/start_up.hpp"

namespace weir {
namespace {

constexpr uint16_t hidden_version = 0x8000;

struct Redirection {
  const Elf64_Sym* symbol;
  Elf64_Addr original;
  Elf64_Addr replacement;
};

constinit std::array<Redirection, 1024> redirections{};
WEIR_USED_AT_START constinit std::atomic<size_t> redirection_count{0};

Elf64_Addr original_value(const Elf64_Sym& symbol) {
  const Elf64_Addr value = __atomic_load_n(&symbol.st_value, __ATOMIC_ACQUIRE);
  for (size_t index = redirection_count; index-- > 0;) {
    const Redirection& entry = redirections[index];
    if (entry.symbol == &symbol && entry.replacement == value) return entry.original;
  }
  return value;
}

bool is_same_text(const char* left, const char* right) {
  while (*left != '\0' && *left == *right) ++left, ++right;
  return *left == *right;
}

}  // namespace

SymbolTable::SymbolTable(const link_map& library) : base_{library.l_addr} {
  for (const Elf64_Dyn* entry = library.l_ld; entry->d_tag != DT_NULL; ++entry) {
    // The loader relocates most of these in place, unless the section is read-only.
    const uintptr_t address = entry->d_un.d_ptr < base_ ? base_ + entry->d_un.d_ptr : entry->d_un.d_ptr;
    if (entry->d_tag == DT_SYMTAB) symbols_ = reinterpret_cast<const Elf64_Sym*>(address);
    if (entry->d_tag == DT_STRTAB) names_ = reinterpret_cast<const char*>(address);
    if (entry->d_tag == DT_VERSYM) versions_ = reinterpret_cast<const uint16_t*>(address);
    if (entry->d_tag == DT_VERDEF) version_definitions_ = reinterpret_cast<const char*>(address);
    if (entry->d_tag == DT_GNU_HASH) gnu_hash_ = reinterpret_cast<const uint32_t*>(address);
    if (entry->d_tag == DT_HASH) old_hash_ = reinterpret_cast<const uint32_t*>(address);
  }
}

/// Calls `visit(index, hash)`. The lowest bit of that hash means nothing.
template <class Visit>
void SymbolTable::each_in_chain(uint32_t bucket, Visit visit) const {
  const uint32_t first_hashed = gnu_hash_[1];
  const uint32_t* buckets = gnu_hash_ + 4 + size_t{gnu_hash_[2]} * 2;
  const uint32_t* chains = buckets + gnu_hash_[0];
  for (uint32_t index = buckets[bucket]; index != 0 && index >= first_hashed; ++index) {
    const uint32_t link = chains[index - first_hashed];
    visit(index, link);
    if ((link & 1U) != 0) break;
  }
}

const Elf64_Sym* SymbolTable::find(const char* name, const char* version) const {
  const Elf64_Sym* found = nullptr;
  const auto consider = [&](uint32_t index) {
    const Elf64_Sym& symbol = symbols_[index];
    if (symbol.st_shndx == SHN_UNDEF || !is_same_text(names_ + symbol.st_name, name)) return;
    if (version != nullptr) {
      if (const char* its = version_of(symbol); its == nullptr || is_same_text(its, version)) found = &symbol;
    } else if (found == nullptr || versions_ == nullptr || (versions_[index] & hidden_version) == 0) {
      found = &symbol;
    }
  };
  if (gnu_hash_ == nullptr) {
    for (uint32_t index = 0; old_hash_ != nullptr && index < old_hash_[1]; ++index) consider(index);
    return found;
  }
  uint32_t hash = 5381;
  for (const char* letter = name; *letter != '\0'; ++letter) hash = hash * 33 + static_cast<uint8_t>(*letter);
  each_in_chain(hash % gnu_hash_[0], [&](uint32_t index, uint32_t its_hash) {
    if ((its_hash | 1U) == (hash | 1U)) consider(index);
  });
  return found;
}

void* SymbolTable::address_of(const char* name, const char* version) const {
  const Elf64_Sym* found = find(name, version);
  if (found == nullptr) return nullptr;
  void* address = reinterpret_cast<void*>(base_ + original_value(*found));
  return ELF64_ST_TYPE(found->st_info) == STT_GNU_IFUNC ? reinterpret_cast<void* (*)()>(address)() : address;
}

void SymbolTable::each_definition(FunctionRef<void(const Elf64_Sym&, const char*)> visit) const {
  const auto consider = [&](uint32_t index, uint32_t /*hash*/) {
    if (symbols_[index].st_shndx != SHN_UNDEF) visit(symbols_[index], names_ + symbols_[index].st_name);
  };
  for (uint32_t bucket = 0; gnu_hash_ != nullptr && bucket < gnu_hash_[0]; ++bucket) each_in_chain(bucket, consider);
  for (uint32_t index = 0; gnu_hash_ == nullptr && old_hash_ != nullptr && index < old_hash_[1]; ++index) {
    consider(index, 0);
  }
}

const char* SymbolTable::version_of(const Elf64_Sym& symbol) const {
  const unsigned number = versions_ != nullptr ? versions_[&symbol - symbols_] & (hidden_version - 1U) : 0;
  for (const char* at = version_definitions_; at != nullptr && number > VER_NDX_GLOBAL;) {
    const auto& definition = *reinterpret_cast<const Elf64_Verdef*>(at);
    if (definition.vd_ndx == number) {
      return names_ + reinterpret_cast<const Elf64_Verdaux*>(at + definition.vd_aux)->vda_name;
    }
    at = definition.vd_next != 0 ? at + definition.vd_next : nullptr;
  }
  return nullptr;
}

std::span<const Elf64_Phdr> SymbolTable::segments() const {
  const auto& header = *reinterpret_cast<const Elf64_Ehdr*>(base_);
  return {reinterpret_cast<const Elf64_Phdr*>(base_ + header.e_phoff), header.e_phnum};
}

bool SymbolTable::redirect(const Elf64_Sym& symbol, const void* target) const {
  // The loader adds the base again, modulo 2^64.
  const Elf64_Addr replacement = reinterpret_cast<uintptr_t>(target) - base_;
  if (redirection_count == redirections.size()) return false;
  redirections[redirection_count] = {&symbol, symbol.st_value, replacement};
  ++redirection_count;
  __atomic_store_n(&const_cast<Elf64_Sym&>(symbol).st_value, replacement, __ATOMIC_RELEASE);
  return true;
}

}  // namespace weir
