#include "tools/weir/store/archive.hpp"

#include <weir/store.h>

#include <array>
#include <charconv>
#include <optional>
#include <weir/hash.hpp>
#include <weir/key_value.hpp>

#include "base/messages.hpp"

namespace weir::cli {
namespace {

constexpr std::string_view magic = "weir-kv ";
constexpr std::string_view version = "1";
constexpr std::string_view last_word = "end ";

uint64_t sum_of(std::string_view key, std::string_view value) { return mix(mix(0, key), value); }

/// Returns "" unless the line is short and ends with a newline.
std::string read_line(std::FILE* file) {
  std::array<char, 80> room{};
  const std::string_view line = std::fgets(room.data(), room.size(), file) != nullptr ? room.data() : "";
  return std::string{line.ends_with('\n') ? line.substr(0, line.size() - 1) : ""};
}

template <size_t count>
std::optional<std::array<uint64_t, count>> numbers_in(std::string_view line) {
  std::array<uint64_t, count> numbers{};
  const char* at = line.begin();
  for (uint64_t& number : numbers) {
    if (at != line.begin() && (at == line.end() || *at++ != ' ')) return std::nullopt;
    const std::from_chars_result read = std::from_chars(at, line.end(), number);
    if (read.ec != std::errc{}) return std::nullopt;
    at = read.ptr;
  }
  return at == line.end() ? std::optional{numbers} : std::nullopt;
}

}  // namespace

ArchiveWriter::ArchiveWriter(std::FILE* file, std::string name) : file_{file}, name_{std::move(name)} {
  std::fputs(fmt::format("{}{}\n", magic, version).c_str(), file_);
}

Result<> ArchiveWriter::add(std::string_view key, std::string_view value) {
  if (value.size() > kv::largest_value) return fail("{} has over 64 MiB, which no import would take", in_quotes(key));
  const std::string line = fmt::format("{} {} {}\n", key.size(), value.size(), sum_of(key, value));
  for (const std::string_view part : {std::string_view{line}, key, value, std::string_view{"\n"}}) {
    std::fwrite(part.data(), 1, part.size(), file_);
  }
  ++count_;
  return status();
}

Result<> ArchiveWriter::finish() {
  std::fputs(fmt::format("{}{}\n", last_word, count_).c_str(), file_);
  std::fflush(file_);
  return status();
}

Result<> ArchiveWriter::status() const {
  return std::ferror(file_) == 0 ? Result<>{} : system_failure("cannot write {}", in_quotes(name_));
}

Result<uint64_t> read_archive(std::FILE* file, const std::string& name,
                              const std::function<void(std::string key, std::string value)>& visit) {
  const auto refuse = [&](const std::string& cause) { return Failure{Error{cause, Fault::bad_input, {}, name}}; };
  const std::string heading = read_line(file);
  if (!heading.starts_with(magic)) return refuse("it was not written by `weir kv export`");
  if (heading.substr(magic.size()) != version) {
    return refuse(
        fmt::format("it is of version {}, and this Weir reads version 1", printable(heading.substr(magic.size()))));
  }
  for (uint64_t count = 0;; ++count) {
    const std::string line = read_line(file);
    const auto refuse_record = [&](const std::string& cause) {
      return refuse(fmt::format("record {}: {}", count + 1, std::feof(file) != 0 ? "the file is cut short" : cause));
    };
    if (line.starts_with(last_word)) {
      if (line.substr(last_word.size()) == std::to_string(count) && std::fgetc(file) == EOF) return count;
      return refuse(fmt::format("its last line does not match the {} records before it, or is not the last", count));
    }
    const auto numbers = numbers_in<3>(line);
    if (!numbers) return refuse_record("it does not begin with two sizes and a checksum");
    const auto [key_size, value_size, sum] = *numbers;
    if (key_size == 0 || key_size > WEIR_LONGEST_KEY || value_size > kv::largest_value) {
      return refuse_record("a key has from 1 to 1024 bytes, and a value at most 64 MiB");
    }
    std::string key(key_size, '\0');
    std::string value(value_size, '\0');
    if (std::fread(key.data(), 1, key_size, file) != key_size ||
        std::fread(value.data(), 1, value_size, file) != value_size || std::fgetc(file) != '\n' ||
        sum != sum_of(key, value)) {
      return refuse_record(fmt::format("{} is damaged", in_quotes(key)));
    }
    visit(std::move(key), std::move(value));
  }
}

}  // namespace weir::cli
