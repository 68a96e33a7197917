template: "Question: {input}\nAnswer:"
