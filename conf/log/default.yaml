path: .ragci/calls.db
