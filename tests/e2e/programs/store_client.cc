// Uses a stack that stores keys or files through libweir: `store_client CASE STACK [ARGUMENT]`.
#include <fcntl.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <iostream>
#include <weir/store.hpp>

namespace {

using weir::client::Batch;
using weir::client::Store;

void show(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
}

void show(int64_t result) { show(result < 0 ? strerrorname_np(static_cast<int>(-result)) : std::to_string(result)); }

template <class Call>
void show_refusal(Call call) {
  try {
    call();
    show("accepted");
  } catch (const weir::client::Error& error) {
    show(std::string{strerrorname_np(error.number)} + ": " + error.what());
  }
}

void keys(const Store& store) {
  store.put("colour", "blue");
  store.apply(Batch{}.put("a/1", "one").put("a/2", "").put("a/3", "three").erase("colour").erase("never"));
  show(store.get("colour").value_or("none") + ' ' + store.get("a/3", 1, 3).value() + ' ' + store.get("a/2").value() +
       '.');
  for (const std::string& key : store.list("a/", "a/1", 1)) show(key);

  std::string largest(WEIR_LARGEST_VALUE, '\0');
  for (size_t at = 0; at < largest.size(); at += 1000) largest[at] = static_cast<char>(at % 251);
  store.put(std::string(WEIR_LONGEST_KEY, 'k'), largest, weir::client::Durability::power);
  show(store.get(std::string(WEIR_LONGEST_KEY, 'k')) == largest ? "same" : "different");
  show_refusal([&] { store.put("k", largest + '!'); });
  show_refusal([&] { store.apply(Batch{}.put("fine", "").put(std::string(WEIR_LONGEST_KEY + 1, 'k'), "")); });
  show(static_cast<int64_t>(store.usage().keys));
}

/// Prints each number once the batch that writes it to both keys has returned.
void count(const Store& store, const char* first) {
  for (long number = std::strtol(first, nullptr, 10);; ++number) {
    const std::string value = std::to_string(number) + std::string(static_cast<size_t>(number * 7919 % 30000), ' ');
    store.apply(Batch{}.put("left", value).put("filler" + std::to_string(number % 500), value).put("right", value));
    show(number);
  }
}

/// Prints the value of each key that a line of the input names.
void gets(const Store& store) {
  for (std::string key; std::getline(std::cin, key);) {
    std::array<char, 100> value{};
    const int64_t size = weir_kv_get(store.handle(), key.data(), key.size(), value.data(), value.size(), 0);
    size < 0 ? show(size) : show({value.data(), static_cast<size_t>(size)});
  }
}

void snapshot(const Store& store) {
  store.apply(Batch{}.put("changed", "old").put("deleted", "old"));
  const Store earlier = store.snapshot().value();
  store.apply(Batch{}.put("added", "new").put("changed", "new").erase("deleted"));
  for (const Store* each : {&store, &earlier}) {
    for (const std::string& key : each->list()) show(key + '=' + each->get(key).value());
  }
  show(weir_kv_put(earlier.handle(), "key", 3, "", 0, 0));
  // Each is closed at once, or the store would refuse the seventeenth.
  for (int count = 0; count < 20; ++count) std::ignore = store.snapshot();
}

void files(weir_stack* stack) {
  show(weir_file_mkdir(stack, WEIR_ROOT, "native", 0755));
  const weir_file directory = weir_file_open(stack, WEIR_ROOT, "/native", O_DIRECTORY, 0);
  const weir_file file = weir_file_open(stack, directory, "draft", O_CREAT | O_RDWR, 0640);
  show(weir_file_write(stack, file, "from the API\n", 13, WEIR_AT_POSITION));
  show(weir_file_seek(stack, file, -4, SEEK_CUR));
  show(weir_file_setxattr(stack, file, nullptr, "user.origin", "api", 3, 0));
  show(weir_file_rename(stack, directory, "draft", "final", 0));
  show(weir_file_symlink(stack, directory, "/etc/passwd", "out"));
  struct stat status {};
  show(weir_file_stat(stack, directory, "out", &status, 0));
  show(weir_file_stat(stack, WEIR_ROOT, "native/final", &status, 0) + status.st_size);
  show(weir_file_rmdir(stack, WEIR_ROOT, "native"));
  const weir_visit show_name = [](void* /*argument*/, const char* name, size_t size) { return show({name, size}), 0; };
  show(weir_file_list(stack, directory, show_name, nullptr));
  show(weir_file_close(stack, file));
  show(weir_file_close(stack, file));

  std::string text(100, '\0');
  const weir_file other = weir_file_open(stack, WEIR_ROOT, "other", O_RDONLY, 0);
  text.resize(static_cast<size_t>(std::max<int64_t>(weir_file_read(stack, other, text.data(), text.size(), 0), 0)));
  show(text);
}

}  // namespace

int main(int count_of_words, char** words) try {
  if (count_of_words < 3) return 2;
  const std::string_view which = words[1];
  const Store store{words[2]};
  if (which == "keys") keys(store);
  if (which == "count") count(store, words[3]);
  if (which == "gets") gets(store);
  if (which == "snapshot") snapshot(store);
  if (which == "files") files(store.handle());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
