"""Arrays and thread pools of other libraries. Each module is imported when it is first needed."""
