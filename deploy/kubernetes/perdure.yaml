agents:
  default:
    model: openai/gpt-6.1-terra
    tools: [shell, python, read_file, write_file]
