"""What a conversation says, and when: functions of a `Conversation`."""
