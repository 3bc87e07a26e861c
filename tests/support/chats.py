"""Plain chats, spelled with a letter for each message: "SUA" is system, user, assistant."""

ROLES = {"S": "system", "U": "user", "A": "assistant"}
PLAIN_CHATS = ("U", "SU", "UA", "SUA", "UAU", "SUAU", "SUAUA", "UAUAUAU")
PADDED = " \n{} é\n "


def chat(letters, form="{}"):
    return [
        {"role": ROLES[letter], "content": form.format(f"{ROLES[letter]} {index}")}
        for index, letter in enumerate(letters)
    ]


def plain_grid(chats=PLAIN_CHATS):
    """Each chat bare and padded, with a generation prompt and without."""
    return [
        (chat(letters, form), prompted)
        for letters in chats
        for form in ("{}", PADDED)
        for prompted in (True, False)
    ]
