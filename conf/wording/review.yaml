template: "Review: {input}\nSentiment:"
