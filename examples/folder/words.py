def commonest(words, count):
    """The `count` most frequent words with their frequencies. Ties go by the alphabet."""
    found = []
    for word in words:
        if word not in [seen for seen, _ in found]:
            found.append((word, words.count(word)))
    found.sort(key=lambda pair: (-pair[1], pair[0]))
    return found[:count]
