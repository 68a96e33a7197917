// Scores options with llama.cpp. The demonstrations are cached, a row's input is read once for
// all its options, and logits are made only where a loss needs them.
//
// Usage: score MODEL.gguf THREADS ROWS_IN_A_BATCH FLASH_ATTENTION < episodes
// The input is whole numbers, in which every list opens with its length. An episode is its
// demonstrations' tokens and its rows. A row is how many of those it sees, its own tokens, and
// the tokens of each option. The output is every option's mean loss, and then the seconds.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>
#include <string>
#include <vector>

#include <llama.h>

using Tokens = std::vector<llama_token>;
using Sequences = std::vector<llama_seq_id>;

struct Row {
    int shared;
    Tokens context;
    std::vector<Tokens> options;
};

struct Episode {
    Tokens demos;
    std::vector<Row> rows;
};

template <class T> std::istream &operator>>(std::istream &in, std::vector<T> &list) {
    size_t length = 0;
    in >> length;
    list.resize(length);
    for (T &item : list) in >> item;
    return in;
}

std::istream &operator>>(std::istream &in, Row &row) {
    return in >> row.shared >> row.context >> row.options;
}

std::istream &operator>>(std::istream &in, Episode &episode) {
    return in >> episode.demos >> episode.rows;
}

constexpr int MOST_TOKENS = 4096, MOST_SEQUENCES = 128;

// Returns the token's place in the batch.
int add(llama_batch &batch, llama_token token, int position, const Sequences &owners, bool logits) {
    int place = batch.n_tokens++;
    batch.token[place] = token;
    batch.pos[place] = position;
    batch.n_seq_id[place] = owners.size();
    std::copy(owners.begin(), owners.end(), batch.seq_id[place]);
    batch.logits[place] = logits;
    return place;
}

void decode(llama_context *context, llama_batch &batch) {
    if (llama_decode(context, batch) != 0) throw std::runtime_error("llama_decode failed");
    batch.n_tokens = 0;
}

float loss_of(llama_token token, const float *logits, int vocabulary) {
    float peak = logits[0], total = 0;
    for (int i = 0; i < vocabulary; i++) peak = std::max(peak, logits[i]);
    for (int i = 0; i < vocabulary; i++) total += std::exp(logits[i] - peak);
    return peak + std::log(total) - logits[token];
}

// Sequence 0 holds the demonstrations, and each option is a sequence that starts as a view of it.
void score(llama_context *context, llama_batch &batch, const Row *first, const Row *last) {
    llama_memory_t memory = llama_get_memory(context);
    int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
    std::vector<std::pair<const Tokens *, std::vector<int>>> options;
    for (const Row *row = first; row < last; row++) {
        Sequences owners;
        for (size_t i = 0; i < row->options.size(); i++) {
            owners.push_back(options.size() + i + 1);
            llama_memory_seq_cp(memory, 0, owners.back(), 0, row->shared);
        }
        int length = row->context.size(), end = 0;
        for (int i = 0; i < length; i++)
            end = add(batch, row->context[i], row->shared + i, owners, i == length - 1);
        for (const Tokens &option : row->options) {
            std::vector<int> places{end};
            Sequences owner{llama_seq_id(options.size() + 1)};
            for (size_t i = 0; i + 1 < option.size(); i++)
                places.push_back(add(batch, option[i], row->shared + length + i, owner, true));
            options.emplace_back(&option, places);
        }
    }
    decode(context, batch);
    llama_seq_id sequence = 0;
    for (auto &[option, places] : options) {
        float total = 0;
        for (size_t i = 0; i < places.size(); i++)
            total += loss_of((*option)[i], llama_get_logits_ith(context, places[i]), vocabulary);
        std::cout << total / places.size() << '\n';
        llama_memory_seq_rm(memory, ++sequence, -1, -1);
    }
}

int main(int, char **arguments) {
    std::vector<Episode> episodes;
    std::cin >> episodes;
    llama_backend_init();
    llama_model *model = llama_model_load_from_file(arguments[1], llama_model_default_params());
    llama_context_params settings = llama_context_default_params();
    settings.n_ctx = settings.n_batch = MOST_TOKENS;
    settings.n_seq_max = MOST_SEQUENCES;
    settings.kv_unified = true;
    settings.type_k = settings.type_v = GGML_TYPE_F32;
    settings.n_threads = settings.n_threads_batch = std::stoi(arguments[2]);
    settings.flash_attn_type = llama_flash_attn_type(std::stoi(arguments[4]));
    llama_context *context = llama_init_from_model(model, settings);
    llama_batch batch = llama_batch_init(MOST_TOKENS, 0, MOST_SEQUENCES);
    size_t step = std::stoi(arguments[3]);

    add(batch, 0, 0, {0}, true);  // reads the weights in, which is not timed
    decode(context, batch);

    auto started = std::chrono::steady_clock::now();
    for (const auto &[demos, rows] : episodes) {
        llama_memory_clear(llama_get_memory(context), false);
        for (size_t i = 0; i < demos.size(); i++) add(batch, demos[i], i, {0}, false);
        decode(context, batch);
        for (size_t i = 0; i < rows.size(); i += step)
            score(context, batch, rows.data() + i, rows.data() + std::min(i + step, rows.size()));
    }
    std::cout << std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
}
